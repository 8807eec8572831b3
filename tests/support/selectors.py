"""Hypothesis strategies for label selectors."""

from hypothesis import strategies as st

from rebalancer.cluster.selectors import (
    Requirement,
)

keys = st.sampled_from(["app", "in", "example.com/tier"])
values = st.sampled_from(["", "web", "notin", "1", "20", "v1.2_a-b"])
value_lists = st.lists(values, min_size=1, max_size=3).map(tuple)
requirements = st.one_of(
    st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), value_lists),
    st.builds(Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
    st.builds(Requirement, keys, st.sampled_from(["Gt", "Lt"]), st.tuples(st.integers(0, 30).map(str))),
)
selectors = st.lists(requirements, max_size=3).map(tuple)
