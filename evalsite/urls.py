from django.contrib.auth.views import LogoutView
from django.urls import include, path

from evalsite import checkup, error_pages, login, monitoring

handler500 = error_pages.server_error
urlpatterns = [
    path("login/", login.login, name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("", include("evalsite.accounts.urls")),
    path("api/", include("evalsite.api.urls")),
    path("doctor/", checkup.page, name="doctor"),
    path("healthz", monitoring.healthz, name="healthz"),
    path("metrics", monitoring.metrics, name="metrics"),
    path("", include("trials.urls")),
    path("", include("trials.agents.urls")),
    path("", include("leaderboards.urls")),
    path("", include("trials.importing.urls")),
]
