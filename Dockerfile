FROM python:3.11-slim AS build
# Add "semantic" to search tools by meaning.
ARG EXTRAS=openai,otel
RUN python -m venv /opt/warmfront
WORKDIR /source
COPY . .
RUN /opt/warmfront/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home warmfront
COPY --from=build /opt/warmfront /opt/warmfront
# The root file system may be read-only, so caches go to /tmp.
ENV PATH=/opt/warmfront/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# Modules named by --app or WARMFRONT_APP are found here.
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["warmfront"]
CMD ["worker"]
