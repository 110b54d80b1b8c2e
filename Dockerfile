# docker build -t hpcql .
# docker run --rm -p 127.0.0.1:8000:8000 hpcql            the demo
ARG NODE_IMAGE=node:22-bookworm-slim
ARG PYTHON_IMAGE=python:3.13-slim-bookworm

# Only npm is wanted here: the explorer's files come out of npm packages.
FROM ${NODE_IMAGE} AS explorer
RUN apt-get update && apt-get install -y --no-install-recommends python3
COPY gateway/explorer/assets.py /src/
RUN cd /src && python3 -c 'import assets; assets.build()'

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY requirements/build.txt requirements/run.txt requirements/
RUN python3 -m venv /opt/build \
 && python3 -m venv --without-pip /opt/hpcql \
 && /opt/build/bin/pip install --no-cache-dir --no-deps -r requirements/build.txt \
 && /opt/build/bin/pip --python /opt/hpcql/bin/python install --no-cache-dir --no-deps -r requirements/run.txt
COPY . .
COPY --from=explorer /src/vendor gateway/explorer/vendor
RUN /opt/build/bin/pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir dist . \
 && /opt/build/bin/pip --python /opt/hpcql/bin/python install --no-cache-dir --no-deps dist/*.whl

FROM ${PYTHON_IMAGE}
# The client is for `client = "system"`.
RUN apt-get update \
 && apt-get install -y --no-install-recommends openssh-client \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/hpcql hpcql
COPY --from=build /opt/hpcql /opt/hpcql
ENV PATH=/opt/hpcql/bin:$PATH XDG_STATE_HOME=/var/lib
USER 10001:10001
WORKDIR /var/lib/hpcql
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
  CMD ["python", "-Ic", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["hpcql"]
CMD ["demo", "--host", "0.0.0.0"]
