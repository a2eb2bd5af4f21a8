"""All routes of the site, and the API's calls. `evalsite.api.urls.calls_middleware` picks this for the API."""

from django.urls import include, path

from evalsite.api.root import api
from evalsite.server import error_pages

handler404, handler500 = error_pages.no_such_call, error_pages.server_error
urlpatterns = [path("api/v1/", api.urls), path("", include("evalsite.urls"))]
