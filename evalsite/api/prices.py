from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Schema, Status
from ninja.pagination import paginate

from evalsite.api.common import Calls, Paging
from trials.agents import endpoints
from trials.core import providers
from trials.models import Price
from trials.web.agents.forms import PriceForm

calls = Calls(tags=["Prices"])


class PriceOfModel(Schema):
    """In US dollars per million tokens."""

    model: str
    input_usd: float
    cached_usd: float | None = None
    cache_write_usd: float | None = None
    output_usd: float


@calls.get("prices", response=list[PriceOfModel], url_name="prices")
@paginate(Paging)
def list_prices(request: HttpRequest) -> QuerySet[Price]:
    """The saved prices, by model."""
    return Price.objects.all()


@calls.put("prices", response=PriceOfModel, url_name="prices")
def save_price(request: HttpRequest, price: PriceOfModel) -> Price:
    """Save a model's price, in place of the one that it has.

    Without `cached_usd`, cached input costs what other input does. Without `cache_write_usd`, a write to the cache
    costs 1.25 times that.
    """
    return PriceForm(price.model_dump()).save()


@calls.delete("prices", response={204: None}, url_name="prices")
def remove_price(request: HttpRequest, model: str) -> Status[None]:
    endpoints.remove_price(get_object_or_404(Price, model=providers.model_name(model)))
    return Status(204, None)
