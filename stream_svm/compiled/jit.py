"""The decorators that turn functions into machine code, with numba.

No compiled function allocates: all of them work in arrays that Python made. That lets numba's
reference counting be switched off, which would otherwise cost more than the arithmetic.
There is no fast-math, so a result depends on its inputs alone.

Code is compiled for the types of its arguments. So a method that a model never calls is never
compiled, and nor is a branch on an argument that is None.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from numba import njit, types
from numba.core import codegen, compiler, imputils
from numba.core.typing import templates

from stream_svm.compiled.cache import Cache

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED: dict[object, Any] = {}
"""numba's dispatcher for each `compiled` function."""


def entry_point(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = njit(**_OPTIONS)(function)
    dispatcher._cache = Cache(function)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """Let compiled code call this function, or this method of a NamedTuple. It is inlined there.

    Python code that calls it runs it as plain Python.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": _InlinedCompiler}
    dispatcher = _INLINED[function] = njit(**options, **_OPTIONS)(function)
    # Left alone, numba compiles a function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)
    kind = types.Dispatcher(dispatcher)
    templates.infer_global(function, kind)

    @imputils.lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def call_as_method(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_function(kind, signature)(builder, arguments)

    return function


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    """Teaches numba that a NamedTuple has its `compiled` methods."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        method = getattr(owner.instance_class, name, None)
        if method not in _INLINED:
            return None

        class Call(templates.AbstractTemplate):  # type: ignore[misc]
            key = method

            def generic(self, args: Any, kws: Any) -> Any:
                kind = types.Dispatcher(_INLINED[method])
                return self.context.resolve_function_type(kind, (owner, *args), kws).as_method()

        return types.BoundFunction(Call, owner)


class _Unoptimised(codegen.JITCodeLibrary):  # type: ignore[misc]
    """An inlined function's LLVM code. Only the entry point that links it makes machine code.

    Left alone, numba optimises and assembles each function once for itself and once more for
    every caller above it, which is much of the time that compiling takes.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlinedCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _Unoptimised(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()
