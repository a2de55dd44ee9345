"""The column names that need no flag."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from recbole_mm.errors import UserError, listing
from recbole_mm.io.tables.columns import ALL_NAMES, Columns, plain

NONE = "none"  # as a flag's value: ignore the column that has an obvious name
ROW = "row"  # as the time column: the order of the rows is the time


@dataclass(frozen=True)
class Role:
    """What a column is for. Of its `tiers` of names, the first that a table has decides."""

    flag: str
    tiers: Sequence[str]
    required: bool = False

    def _by_tier(self, spellings: Mapping[str, Collection[str]]) -> list[str]:
        for tier in self.tiers:
            known = set(map(plain, tier.split()))
            if found := [name for name, own in spellings.items() if known.intersection(map(plain, own))]:
                return found
        return []

    def matches(self, names: Sequence[str], chosen: str | None, item_column: str = "") -> list[str]:
        """The `names` that are the `chosen` one, or else obvious. A dotted path counts only if no whole name does.

        An optional role takes a path only within a record that holds the item: `items.quantity`, but not `geo.domain`.
        """
        whole = {name: [name.partition(":")[0]] for name in names}
        if chosen:
            return [name for name in names if plain(chosen) in map(plain, [name, *whole[name]])]
        paths = {}
        for name in names:
            *records, last = name.split(".")
            if records and (self.required or item_column.startswith(".".join(records) + ".")):
                paths[name] = [last, records[-1] + last]
        return self._by_tier(whole) or self._by_tier(paths)

    def find(self, table: Columns, chosen: str | None, item_column: str = "") -> str | None:
        if chosen:
            return None if chosen.lower() == NONE and not self.required else table.names[table.position(chosen)]
        found = self.matches(table.names, None, item_column)
        if len(found) > 1:
            raise UserError(f"{table.path} has the columns {listing(found)}. Choose one with --{self.flag}.")
        if not found and self.required:
            names = listing(table.names, ALL_NAMES)
            raise UserError(f"{table.path} needs --{self.flag}, one of its columns: {names}.")
        return found[0] if found else None


_ITEM_NAMES = (
    "parent_asin",  # Amazon 2023: `asin` is a size or a colour of the product, and the metadata has only this
    "item_id",
    "asin product_id movie_id article_id book_id track_id song_id video_id game_id business_id artist_id iid sku isbn",
    "item product movie",
    "stock_code content_id product_code item_code sku_id goods_id listing_id post_id news_id course_id recipe_id",
)
_SKU_NAMES = "lineitem_sku variant_sku product_sku item_sku"

_USER_NAMES = (
    "user_id",
    "reviewer_id customer_id visitor_id member_id uid",
    "user customer",
    "person_id client_id account_id buyer_id shopper_id reader_id",
    "user_pseudo_id anonymous_id distinct_id",
    "customer_email email",
    "session_id session",
)

USER = Role("user_column", _USER_NAMES, required=True)
ITEM = Role("item_column", (*_ITEM_NAMES, _SKU_NAMES), required=True)
ITEM_KEY = Role("item_key", (*_ITEM_NAMES[:-1], "id", _ITEM_NAMES[-1], _SKU_NAMES), required=True)
RATING = Role("rating_column", ("rating", "overall stars"))
TIME = Role("time_column", ("timestamp unix_review_time", "datetime event_time created_at ts", "date time"))
SPLIT = Role("split_column", ("split x_label",))
DOMAIN = Role("domain_column", ("domain",))
KIND = Role(
    "event_column",
    ("event_type", "event_name event action_type interaction_type behavior_type behaviour_type", "action behavior"),
)
QUANTITY = Role(
    "quantity_column",
    (
        "quantity qty",
        "order_quantity quantity_ordered order_qty item_quantity product_quantity lineitem_quantity units",
    ),
)
WEIGHT = Role("weight_column", ())
ORDER = Role("order_column", ())
LISTED = Role(
    "listed_column",
    (
        "listed_at listed listed_on listing_date date_listed available_from available_on date_first_available",
        "published_at published_on publish_date published_date date_published publication_date published",
        "release_date released_at released launch_date",
        "created_at created_on created date_created created_date creation_date date_added added_at added_on",
    ),
)

TEXT_NAMES = (
    *("title", "name", "movie_title", "product_name", "item_name", "brand", "store"),
    *("category", "categories", "genre", "genres", "class", "tags", "keywords"),
    *(
        "text",
        "short_description",
        "description",
        "body",
        "body_html",
        "body_(html)",
        "overview",
        "feature",
        "features",
    ),
)
