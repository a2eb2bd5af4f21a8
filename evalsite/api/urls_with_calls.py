"""All routes of the site, and the API's calls. `evalsite.api.urls.calls_middleware` picks this for the API."""

from django.urls import include, path

from evalsite import error_pages
from evalsite.api.root import api

handler404, handler500 = error_pages.no_such_call, error_pages.server_error
urlpatterns = [path("api/v1/", api.urls), path("", include("evalsite.urls"))]
