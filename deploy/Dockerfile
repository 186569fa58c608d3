# From the project's root: docker build --file deploy/Dockerfile --tag cohortrisk:0.1.0 .
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY lib /source/lib
# pip alone would take torch's CUDA build, which is several gigabytes larger.
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend=cpu \
        --constraint /source/constraints.txt "/source[s3]" \
    && pip uninstall --yes uv \
    && useradd --uid 1000 --create-home cohortrisk \
    && install --directory --owner cohortrisk /data /cluster

USER 1000
WORKDIR /data
ENTRYPOINT ["cohortrisk"]
