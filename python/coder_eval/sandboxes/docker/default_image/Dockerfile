FROM docker.io/library/debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates curl git nodejs npm python-is-python3 python3-pip python3-venv ripgrep \
    && rm -rf /var/lib/apt/lists/*
