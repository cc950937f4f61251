# `make image` builds this. BASE is any glibc image whose python3 is 3.11 or later and has the venv module.
ARG BASE=docker.io/library/python:3.13-slim

FROM $BASE AS tools
ENV UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1
# The optional secret `ca` holds the authorities to trust, for a proxy in front of the package index.
RUN printf '%s\n' '[ ! -s /run/secrets/ca ] || export SSL_CERT_FILE=/run/secrets/ca PIP_CERT=/run/secrets/ca' > /trust
RUN --mount=type=secret,id=ca . /trust && python3 -m venv /opt/uv && /opt/uv/bin/pip install --quiet --no-cache-dir uv
RUN /opt/uv/bin/uv venv --quiet --python python3 /opt/numafit
WORKDIR /src

FROM tools AS lock
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv export --quiet --frozen --no-dev --no-emit-project --no-annotate --output-file requirements.txt

# A layer of their own, which a node pulls again only when one of them has changed.
FROM tools AS dependencies
COPY --from=lock /src/requirements.txt ./
RUN --mount=type=secret,id=ca . /trust && \
    /opt/uv/bin/uv pip install --quiet --python /opt/numafit --only-binary :all: --require-hashes -r requirements.txt

FROM tools AS application
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN --mount=type=secret,id=ca . /trust && /opt/uv/bin/uv pip install --quiet --python /opt/numafit --no-deps .

FROM $BASE
# The root is read-only, so whatever is not compiled here is compiled again at every start.
RUN python3 -c 'import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2)'
COPY --from=dependencies /opt/numafit /opt/numafit
COPY --from=application /opt/numafit /opt/numafit
ARG BASE
ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.title="numafit" \
      org.opencontainers.image.description="A NUMA- and CPU-topology-aware scheduler, and its node agent" \
      org.opencontainers.image.licenses="Apache-2.0" \
      org.opencontainers.image.version="$VERSION" \
      org.opencontainers.image.revision="$REVISION" \
      org.opencontainers.image.base.name="$BASE"
ENV PATH=/opt/numafit/bin:/usr/local/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["numafit"]
