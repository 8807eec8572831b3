ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Dependencies come first, so that their layer outlives a change to the code. pip compiles what it installs.
COPY requirements.lock ./
RUN python -m venv --without-pip /opt/rebalancer \
    && python -m pip --python /opt/rebalancer install --no-deps --requirement requirements.lock
COPY pyproject.toml README.md ./
COPY policies policies
COPY rebalancer rebalancer
RUN python -m pip --python /opt/rebalancer install --no-deps . \
    && python -m pip --python /opt/rebalancer check

FROM ${BASE}
# The base image has no bytecode for the standard library, and a read-only root cannot cache any.
RUN python -m compileall -q -x 'site-packages|/tests?/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/rebalancer /opt/rebalancer
ENV PATH=/opt/rebalancer/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["rebalance"]
CMD ["--help"]
