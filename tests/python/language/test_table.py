"""docs/triton.md against the installed Triton."""

import inspect
import re
from pathlib import Path

import triton
import triton.language as tl
from references import CASES

MANUAL = Path(__file__).parents[3] / "docs/triton.md"

# These have the same Serra form as another function, under whose name that is tested.
SHARED = {
    "advance": "make_block_ptr",
    "load_tensor_descriptor": "make_block_ptr",
    "make_tensor_descriptor": "make_block_ptr",
    "broadcast": "broadcast_to",
    "div_rn": "fdiv",
    "sqrt_rn": "sqrt",
    "map_elementwise": "where",
    "ravel": "reshape",
    "squeeze": "reshape",
    "view": "reshape",
    "unsqueeze": "expand_dims",
    "reduce": "xor_sum",
    "randint": "randint4x",
    "philox_impl": "philox",
    "uint_to_uniform_float": "rand4x",
    "pair_uniform_to_normal": "randn4x",
}
# These give no tile: the first is tested in tests/dsl, and the others are C++'s own.
WITHOUT_RESULT = {"device_print", "static_assert", "static_print"}


def rows():
    """Each name in the first column of a table, and whether the second gives a form."""
    cells = re.findall(r"^\| (.*?) \| (.*) \|$", MANUAL.read_text(), re.MULTILINE)
    return {
        name: not form.startswith("None")
        for names, form in cells
        for name in re.findall(r"`tl\.(\w+)", names)
    }


def functions():
    return {
        name
        for name in tl.__all__
        if inspect.isfunction(getattr(tl, name))
        or isinstance(getattr(tl, name), triton.JITFunction)
    }


def test_the_table_has_every_public_name_and_no_other():
    assert sorted(rows()) == sorted(set(tl.__all__))


def test_nine_in_ten_functions_have_a_form_that_is_tested():
    with_form = {name for name in functions() if rows()[name]}
    tested = {case.form for case in CASES}
    assert {name for name in with_form if SHARED.get(name, name) not in tested} == WITHOUT_RESULT
    assert len(with_form - WITHOUT_RESULT) >= 0.9 * len(functions())
    assert f"{len(with_form)} of its {len(functions())} functions" in MANUAL.read_text()
