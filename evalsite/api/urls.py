"""The API's calls, and the page and the schema that describe them."""

from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_safe
from django.views.generic import TemplateView

from evalsite.api.root import api

urlpatterns = [
    path("v1/", api.urls),
    path("docs/", TemplateView.as_view(template_name="api_reference.html"), name="api-docs"),
    path("openapi.json", require_safe(lambda request: JsonResponse(api.get_openapi_schema())), name="api-schema"),
]
