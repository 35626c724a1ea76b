# Build from the repository's root: docker build -f deploy/kubernetes/Dockerfile .
ARG PYTHON=3.13
FROM python:${PYTHON}-slim

COPY pyproject.toml README.md LICENSE /src/
COPY distroc /src/distroc/
# The scheduler serves /metrics only if it has prometheus-client.
RUN python -m venv /opt/distroc \
    && /opt/distroc/bin/pip install --no-cache-dir --only-binary=:all: "/src[s3]" \
        "prometheus-client>=0.21"

# Kernels are compiled for a family of processors, since the nodes differ from the machine that
# builds. This one has AVX2. For ARM, or for older processors, give --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES=""
RUN /opt/distroc/bin/distroc compile

# Only /tmp needs to be writable. Dask spills there, and a rarer kernel is cached under HOME.
ENV PATH=/opt/distroc/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
WORKDIR /tmp
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
CMD ["distroc", "--help"]
