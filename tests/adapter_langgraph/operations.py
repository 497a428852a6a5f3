"""Random store operations by one caller, for comparing a guarded store with a plain one."""

from hypothesis import strategies as st
from langgraph.store.base import Item

labels = st.sampled_from(["a", "ab", "a/b", "a:b", "%2F", "é"])
namespaces = st.lists(labels, min_size=1, max_size=2).map(tuple)
prefixes = st.lists(labels, max_size=2).map(tuple)
patterns = st.lists(labels | st.just("*"), max_size=2).map(tuple)
keys = st.sampled_from(["k", "b/k", "b:k", "a.b", ""])
small = st.integers(0, 3)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from([1e16, 1.5e17, 1e19, 1e22, -0.0, 1.0, 1e-7])
    | st.text("aé'\"\n%", max_size=3)
)
extras = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(labels, inner),
    max_leaves=3,
)
values = st.fixed_dictionaries(
    {"n": small, "tags": st.lists(small, max_size=1), "in": st.fixed_dictionaries({"n": small})},
    optional={"extra": extras},
)
comparisons = st.dictionaries(
    st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), small, min_size=1, max_size=2
)
filters = st.none() | st.fixed_dictionaries({"n": small | comparisons})
nested_filters = filters | st.fixed_dictionaries(
    {"in": st.fixed_dictionaries({"n": small | comparisons})},
    optional={"tags": st.lists(small, max_size=1)},
)


def operations(filters=filters):
    def op(name, *args, **options):
        return st.tuples(st.just(name), st.tuples(*args), st.fixed_dictionaries(options))

    put = op("put", namespaces, keys, values)
    return st.lists(
        st.one_of(
            put,
            put.map(tuple),
            op("get", namespaces, keys),
            op("delete", namespaces, keys),
            op("search", prefixes, filter=filters, limit=st.just(100)),
            op(
                "list_namespaces",
                prefix=patterns,
                suffix=patterns,
                max_depth=st.none() | st.integers(1, 2),
                offset=st.integers(0, 1),
            ),
        ),
        min_size=5,
        max_size=20,
    )


def content(result):
    """A result without its times, and a search's hits without their order, which follows them."""
    if isinstance(result, Item):
        return result.namespace, result.key, result.value
    if result and isinstance(result[0], Item):
        return sorted(map(content, result), key=lambda hit: hit[:2])
    return result
