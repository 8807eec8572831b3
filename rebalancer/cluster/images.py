"""Container image references."""

_DEFAULT_REGISTRY = "docker.io"


def normalize_image_reference(reference: str) -> str:
    """Returns `reference` as a container runtime lists it: `nginx` becomes `docker.io/library/nginx:latest`."""
    name, _, digest = reference.partition("@")
    repository, _, tag = name.rpartition(":") if name.rfind(":") > name.rfind("/") else (name, "", "latest")
    registry, _, path = repository.partition("/")
    if not path or not ("." in registry or ":" in registry or registry == "localhost"):
        registry, path = _DEFAULT_REGISTRY, repository
    if registry in (_DEFAULT_REGISTRY, f"index.{_DEFAULT_REGISTRY}"):
        registry, path = _DEFAULT_REGISTRY, path if "/" in path else f"library/{path}"
    return f"{registry}/{path}@{digest}" if digest else f"{registry}/{path}:{tag}"
