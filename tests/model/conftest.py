import pytest

from tests.support.learning import mixed_stream

KINDS = {
    "default": {},
    "plain": {"lam": 0.01},
    "multiclass": {"multiclass": True, "class_weight": ("balanced",)},
    "plain-multiclass": {"lam": 0.01, "multiclass": True},
    "full": {"max_features": 150},
    "products": {"cross": ("x,colour", "note,y"), "per": ("tags",), "interactions": True},
    "plain-products": {"lam": 0.01, "multiclass": True, "cross": ("x,y",), "per": ("colour",)},
}


@pytest.fixture(params=KINDS)
def options(request):
    """The options of each kind of model."""
    return {"text": ("note",), **KINDS[request.param]}


@pytest.fixture
def stream(options):
    return mixed_stream(600, classes=["low", "middle", "high"] if "multiclass" in options else None)
