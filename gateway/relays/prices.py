"""What the Messages API's `usage` costs, by the prices that come with genai-prices. They are never fetched."""

from typing import TYPE_CHECKING, Any

from crds.task import Spend
from rules.runs import Charge

if TYPE_CHECKING:
    from genai_prices.types import Provider


def charges(model: str, usage: dict[str, Any]) -> list[Charge]:
    """One for each model call behind a reply. The reply's own totals leave out compaction and advisors."""
    first, *rest = usage.get("iterations") or [usage]
    calls = [{**first, "server_tool_use": usage.get("server_tool_use")}, *rest]
    return [_charge(call.get("model") or model, {"speed": usage.get("speed"), **call}) for call in calls]


def listed_name(model: str) -> str:
    """For the books and for metrics. A run can name any model, and the price list has only so many."""
    known = _price_list().find_model(model[:200])
    return known.id if known else "other"


def _price_list() -> "Provider":
    # The price list takes half a second to load, which only a gateway that relays a model should pay.
    from genai_prices.data_snapshot import get_snapshot

    [provider] = (provider for provider in get_snapshot().providers if provider.id == "anthropic")
    return provider


def _charge(model: str, usage: dict[str, Any]) -> Charge:
    provider = _price_list()
    reported = {"input_tokens": 0, "output_tokens": 0, **{key: value for key, value in usage.items() if value}}
    # A stream may give the total and its parts at different moments, and parts beyond the total have no price.
    by_lifetime = (tokens or 0 for tokens in reported.get("cache_creation", {}).values())
    reported["cache_creation_input_tokens"] = max(reported.get("cache_creation_input_tokens", 0), sum(by_lifetime))
    _, counts = provider.extract_usage({"usage": reported})
    known = provider.find_model(model)
    context = {"speed": reported.get("speed", "standard")}
    usd = max(
        candidate.calc_price(counts, provider, price_context=context).total_price
        for candidate in ([known] if known else provider.models)
    )
    spend = Spend(
        usd=float(usd),
        input_tokens=reported["input_tokens"],
        output_tokens=reported["output_tokens"],
        cache_read_tokens=reported.get("cache_read_input_tokens", 0),
        cache_write_tokens=reported["cache_creation_input_tokens"],
    )
    return Charge(model=model, spend=spend)
