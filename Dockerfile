# One image for the web server and the workers. See docs/team-server.md.
FROM python:3.12-slim-trixie

# Tasks come by git, and Docker's own programs build their images and read their Compose files.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git git-lfs openssh-client docker-cli docker-compose docker-buildx \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt requirements.lock /source/
RUN pip install --no-cache-dir --requirement /source/requirements.txt --constraint /source/requirements.lock
COPY . /source
RUN pip install --no-cache-dir --no-deps /source \
    && useradd --create-home evalsite \
    && install --directory --owner evalsite /data /storage

USER evalsite
ENV EVALSITE_HOME=/data EVALSITE_LOG_LEVEL=INFO PYTHONUNBUFFERED=1
EXPOSE 8000
ENTRYPOINT ["evalsite"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000", "--concurrency", "0"]
