"""The architectures for spandrel, the model loader behind chaiNNer and ComfyUI."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..models import Network
from ..models.checkpoints import ARCHITECTURES, load_from_state_dict


def register_spandrel() -> None:
    """Let spandrel's `ModelLoader` open FECAN, EIMDN and IMDN files, as models that run on the kernels."""
    import spandrel

    class Architecture(spandrel.Architecture):  # type: ignore[misc]
        def load(self, state: Mapping[str, Tensor]) -> Any:
            model = load_from_state_dict(state)
            return spandrel.ImageModelDescriptor(
                model,
                model.state_dict(),
                architecture=self,
                purpose="SR",
                tags=[
                    f"{model.upsample.in_channels}nf",
                    *(f"{key}={model.options[key]}" for key in sorted(model.ablated)),
                ],
                supports_half=True,
                supports_bfloat16=True,
                scale=model.scale,
                input_channels=3,
                output_channels=3,
                tiling=spandrel.ModelTiling.DISCOURAGED,  # every model pools over the whole image
            )

    # Detection checks every key and shape, so taking priority cannot claim another architecture's file.
    registered_ids = tuple(support.architecture.id for support in spandrel.MAIN_REGISTRY)
    for model_class in ARCHITECTURES:
        architecture = Architecture(
            id=model_class.__name__,
            detect=lambda state, model_class=model_class: _matches_architecture(model_class, state),
        )
        support = spandrel.ArchSupport.from_architecture(architecture, before=registered_ids)
        spandrel.MAIN_REGISTRY.add(support, ignore_duplicates=True)


def _matches_architecture(model_class: type[Network], state: Mapping[str, Any]) -> bool:
    tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
    try:
        return type(load_from_state_dict(tensors)) is model_class
    except ValueError:
        return False
