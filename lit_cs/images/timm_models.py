"""timm's networks: from its own list, from another repository of the Hugging Face hub, or from a local folder."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from torch import nn

from lit_cs.errors import UserError, listed, require


def timm_config(name: str) -> dict[str, Any]:
    """All that it takes to build and feed the network without its source, as plain values."""
    import timm  # here, so that importing `lit_cs.nn` needs torch alone

    folder = Path(name).expanduser()
    listed_name = name.removeprefix("timm/")
    try:
        if folder.is_dir():
            source = f"local-dir:{folder.resolve()}"
            settings, architecture, arguments = timm.models._hub.load_model_config_from_path(folder)
        elif name.startswith("timm/"):
            close = get_close_matches(listed_name, timm.list_pretrained(), 5, 0) if "." in name else []
            known = timm.is_model(listed_name) and (not close or close[0] == listed_name)
            close = close or get_close_matches(listed_name, timm.list_models(), 5, 0)
            require(known, f"timm has no network {listed_name!r}; the closest are {listed(close)}")
            source = listed_name
            architecture = listed_name.partition(".")[0]
            arguments = {}
            settings = timm.models.resolve_pretrained_cfg(listed_name).to_dict()
        else:
            require(name.count("/") == 1 and name[0].isalnum(), f"there is no folder {name}")
            source = f"hf-hub:{name}"
            settings, architecture, arguments = timm.models.load_model_config_from_hf(name)
        found = {key: list(settings[key]) for key in ("mean", "std", "input_size")}
    except (OSError, KeyError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{name} is no folder or hub repository with timm's config.json ({error!r:.200})") from error
    fixed = bool(settings.get("fixed_input_size"))
    return {
        "name": name,
        "source": source,
        "architecture": architecture,
        "arguments": arguments,
        "fixed": fixed,
    } | found


def timm_network(config: dict[str, Any], size: tuple[int, ...], outputs: int, *, pretrained: bool) -> nn.Module:
    """The timm network.

    With 0 outputs, it gives its pooled features. timm fits a transformer's position embedding to the size.
    """
    import timm

    arguments = config["arguments"] | {"num_classes": outputs} | ({"img_size": size} if config["fixed"] else {})
    return timm.create_model(config["source" if pretrained else "architecture"], pretrained=pretrained, **arguments)
