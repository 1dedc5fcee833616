# Build from the top of the repository: docker build --file deploy/Dockerfile .
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 RESILIENCE_HOME=/data/home
# The optional extras to install, such as "s3,otel,langgraph".
ARG EXTRAS=otel
COPY . /source
RUN pip install --constraint /source/requirements.txt "/source[${EXTRAS}]" && rm -r /source \
    && useradd --uid 10001 resilience && install -d -o resilience /data

USER resilience
WORKDIR /app
# Copy your agents, and your model settings (resilience.toml) if that file exists.
COPY agents agents
COPY resilience.tom[l] ./
ENTRYPOINT ["resilience"]
CMD ["worker"]
