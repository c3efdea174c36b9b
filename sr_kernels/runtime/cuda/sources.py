"""The kernels' source files, and the generated code that exports the layout of a kernel's `Arguments`."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ... import constants

Definitions = Mapping[str, int | str]

WORD_BYTES = 8  # the size of each leaf of `Arguments`

_PACKAGED_DIRECTORY = Path(__file__).with_name("csrc")  # a wheel's copy of csrc/cuda
SOURCE_DIRECTORY = _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[3] / "csrc/cuda"

# Overload resolution rejects a field that is neither a pointer nor an integer, and the result's size tells which it is.
_FIELD_MACRO = """
#ifdef __CUDACC_RTC__
#define FIELD_OFFSET(field) __INTADDR__(&((Arguments*)0)->field)
#else
#define FIELD_OFFSET(field) __builtin_offsetof(Arguments, field)
#endif
char (&classify_field(i64))[1];
char (&classify_field(const void*))[2];
#define EXPORT_FIELD(index, field) \\
  static_assert(sizeof(((Arguments*)0)->field) == 8, "Arguments::" #field " must have 8 bytes"); \\
  EXPORT(field_offset_##index, FIELD_OFFSET(field)); \\
  EXPORT(field_is_pointer_##index, sizeof(classify_field(((Arguments*)0)->field)) == 2)
EXPORT(arguments_bytes, sizeof(Arguments));
"""


class Kernel(NamedTuple):
    """The file ops/`name`.cu with its macro definitions, sorted by name."""

    name: str
    definitions: tuple[tuple[str, int | str], ...]

    @property
    def path(self) -> str:
        return f"ops/{self.name}.cu"

    @property
    def function_name(self) -> str:
        return f"{self.name}_kernel"

    def get_macro_flags(self) -> list[str]:
        floats = {name: f"{value!r}f" for name, value in vars(constants).items() if isinstance(value, float)}
        macros = {"KERNEL_NAME": self.function_name, **floats, **dict(self.definitions)}
        return [f"-D{name}={int(value) if isinstance(value, bool) else value}" for name, value in macros.items()]


def create_kernel(name: str, definitions: Definitions) -> Kernel:
    return Kernel(name, tuple(sorted(definitions.items())))


@cache
def read_sources(directory: Path) -> Mapping[str, bytes]:
    """Return the contents of each source file by its include path. A process reads `directory` once."""
    paths = sorted([*directory.rglob("*.cu"), *directory.rglob("*.cuh")])
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def generate_field_exports(field_names: Iterable[str]) -> str:
    """Return C++ that exports `arguments_bytes`, and `field_offset_N` and `field_is_pointer_N` for the Nth name."""
    return _FIELD_MACRO + "".join(f"EXPORT_FIELD({index}, {name});\n" for index, name in enumerate(field_names))
