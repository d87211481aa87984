"""An FMU's two XML files."""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from .. import _core
from ..error import CodegenError
from ._model import UNKNOWNS, Integration, Model
from ._variables import KNOWNS, TYPES, Variable, text

# The standard's grammar of structured names, without its escapes.
_PART = r"([A-Za-z_]\w*|'[\w !#$%&()*+,./:;<>=?@\[\]^{}|~-]+')"
_STRUCTURED = re.compile(rf"{_PART}(\.{_PART})*(\[[\d,]+\])?", re.ASCII)
_CAUSALITIES = {
    "TIME": "independent",
    "INPUT": "input",
    "PARAMETER": "parameter",
    "OUTPUT": "output",
}


@dataclasses.dataclass(frozen=True)
class Export:
    """A model, with the choices that make it one FMU."""

    model: Model
    name: str
    interfaces: Collection[str]
    integration: Integration | None
    is_split: bool

    @property
    def identifier(self) -> str:
        """The name of the files, and the start of the names in C."""
        words = "_".join(re.findall("[A-Za-z0-9]+", self.name))[:80].rstrip("_")
        return words if words[:1].isalpha() else f"model_{words}".rstrip("_")

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """Those that the importer sees, in the order of their value references."""
        roles = [*KNOWNS, *UNKNOWNS[bool(self.model.period) :]]
        variables = self.model.variables(roles, self.is_split)
        for name, count in collections.Counter(map(self.name_of, variables)).items():
            if count > 1:
                raise CodegenError(f"two of the FMU's variables would be named `{name}`")
        return variables

    @property
    def hidden(self) -> list[Variable]:
        """A sampled model's next state, which only its messages name."""
        return self.model.variables(["RATE"]) if self.model.period else []

    @functools.cached_property
    def _dependencies(self) -> dict[tuple[str, str], list[int]]:
        return self.model.dependencies(self.is_split)

    def knowns_of(self, unknown: Variable) -> list[int]:
        return self._dependencies.get((unknown.role, unknown.name), [])

    def feeds_through(self, variable: Variable) -> bool:
        return any(self.variables[k].role == "INPUT" for k in self.knowns_of(variable))

    def name_of(self, variable: Variable) -> str:
        if variable.role != "RATE":
            return variable.name
        return f"the next {variable.name}" if self.model.period else f"der({variable.name})"


def _word(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_word, value))
    if isinstance(value, bool):
        return str(value).lower()
    return repr(value).replace("inf", "INF") if isinstance(value, float) else str(value)


def _add(parent: Element | None, tag: str, /, **attributes: Any) -> Element:
    element = Element(tag, {name: _word(x) for name, x in attributes.items() if x is not None})
    if parent is not None:
        parent.append(element)
    return element


def _written(root: Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"  # type: ignore[no-any-return]


def _note(variable: Variable, key: str) -> str | None:
    """Metadata of a field. That of a state does not hold for its rate."""
    found = variable.notes.get(key)
    if found is None or variable.role == "RATE" or key == "unit" and not variable.is_real:
        return None
    return text(" ".join(str(found).split()), f"the {key} of `{variable.name}`") or None


def _variables(export: Export) -> Element:
    listed, model = Element("ModelVariables"), export.model
    states = {x.name: k for k, x in enumerate(export.variables) if x.role == "STATE"}
    for reference, x in enumerate(export.variables):
        is_continuous = x.role == "TIME" or x.is_real and not (model.period and x.role != "INPUT")
        variability = "continuous" if is_continuous else "discrete"
        has_start = x.role in KNOWNS[1:]
        element = _add(
            listed,
            TYPES[x.dtype.name],
            name=export.name_of(x),
            valueReference=reference,
            description=_note(x, "description"),
            causality=_CAUSALITIES.get(x.role, "local"),
            variability="tunable" if x.role == "PARAMETER" else variability,
            initial="exact" if x.role == "STATE" else None,
            unit=_note(x, "unit"),
            nominal=x.nominal if x.is_real and _note(x, "nominal") else None,
            start=np.ravel(x.read(*model.starts)).tolist() if has_start else None,
            derivative=states[x.name] if x.role == "RATE" else None,
        )
        for extent in x.shape:
            _add(element, "Dimension", start=extent)
    return listed


def _structure(export: Export) -> Element:
    structure = Element("ModelStructure")
    for tag, roles in [
        ("Output", ["OUTPUT"]),
        ("ContinuousStateDerivative", ["RATE"]),
        ("InitialUnknown", ["RATE", "OUTPUT"]),
        ("EventIndicator", ["INDICATOR"]),
    ]:
        # After the start, the state of a sampled model is not among the standard's knowns.
        inner = "STATE" if export.model.period and tag == "Output" else None
        for reference, x in enumerate(export.variables):
            if x.role in roles:
                knowns = [k for k in export.knowns_of(x) if export.variables[k].role != inner]
                _add(structure, tag, valueReference=reference, dependencies=knowns)
    return structure


def model_description(
    export: Export, token: str, jobs: Collection[str], description: str | None
) -> bytes:
    is_structured = all(_STRUCTURED.fullmatch(x.name) for x in export.variables)
    root = _add(
        None,
        "fmiModelDescription",
        fmiVersion="3.0",
        modelName=export.name,
        instantiationToken=token,
        description=description and text(" ".join(description.split()), "the description"),
        generationTool=f"Arbelos {_core.VERSION}",
        variableNamingConvention="structured" if is_structured else "flat",
    )
    period, common = (
        export.model.period,
        {
            "modelIdentifier": export.identifier,
            "canGetAndSetFMUState": True,
            "canSerializeFMUState": True,
            "providesDirectionalDerivatives": "TANGENT" in jobs,
            "providesAdjointDerivatives": "ADJOINT" in jobs,
        },
    )
    if "model_exchange" in export.interfaces:
        _add(root, "ModelExchange", **common, needsCompletedIntegratorStep=bool(period))
    if "co_simulation" in export.interfaces:
        steps = {"canHandleVariableCommunicationStepSize": True, "fixedInternalStepSize": period}
        _add(root, "CoSimulation", **common, **steps)
    if units := sorted({unit for x in export.variables if (unit := _note(x, "unit"))}):
        definitions = _add(root, "UnitDefinitions")
        for unit in units:
            _add(definitions, "Unit", name=unit)
    categories = _add(root, "LogCategories")
    for name in "logStatusWarning", "logStatusDiscard", "logStatusError":
        _add(categories, "Category", name=name)
    _add(categories, "Category", name="logCalls", description="Each call of the interface")
    _add(root, "DefaultExperiment", startTime=0.0, stepSize=period)
    root.extend([_variables(export), _structure(export)])
    return _written(root)


def build_description(identifier: str, files: Iterable[str]) -> bytes:
    root = _add(None, "fmiBuildDescription", fmiVersion="3.0")
    configuration = _add(root, "BuildConfiguration", modelIdentifier=identifier)
    sources = _add(configuration, "SourceFileSet", language="C99")
    for name in files:
        _add(sources, "SourceFile", name=name)
    _add(
        sources,
        "PreprocessorDefinition",
        name="FMI3_OVERRIDE_FUNCTION_PREFIX",
        value=1,
        optional=True,
        description="Needed in a shared library. Leave it out to link several FMUs together.",
    )
    return _written(root)
