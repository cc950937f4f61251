FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /src
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY src src
RUN UV_PROJECT_ENVIRONMENT=/opt/numafit uv sync --frozen --no-dev --no-editable --compile-bytecode

FROM python:3.13-slim
COPY --from=build /opt/numafit /opt/numafit
ENV PATH=/opt/numafit/bin:$PATH
USER 65532:65532
ENTRYPOINT ["numafit"]
