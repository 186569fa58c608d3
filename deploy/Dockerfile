# From the project's root: docker build --file deploy/Dockerfile --tag cohortrisk:0.1.0 .
FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY lib /source/lib
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[s3]" \
    && useradd --uid 1000 --create-home cohortrisk \
    && install --directory --owner cohortrisk /data /cluster

USER 1000
WORKDIR /data
ENTRYPOINT ["cohortrisk"]
