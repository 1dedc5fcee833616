# From the top of the repository: docker build --file deploy/Dockerfile .
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 RESILIENCE_HOME=/data/home
# Such as "s3,otel,langgraph".
ARG EXTRAS=otel
COPY . /source
RUN pip install --constraint /source/requirements.txt "/source[${EXTRAS}]" && rm -r /source \
    && useradd --uid 10001 resilience && install -d -o resilience /data

USER resilience
WORKDIR /app
# Your agents, and the settings of their models if there are any.
COPY agents agents
COPY resilience.tom[l] ./
ENTRYPOINT ["resilience"]
CMD ["worker"]
