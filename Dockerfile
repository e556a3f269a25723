# Training and evaluation on GPUs; docs/install.md has the commands. The host needs driver 580 or newer.
# The stages share a base, so that the wheel suits the Python that runs it. torch's wheels bring CUDA's libraries.
ARG BASE=nvidia/cuda:13.0.2-base-ubuntu24.04

FROM ${BASE} AS system
# torch compiles some of its GPU kernels at run time, so the final image needs the compiler too. Ubuntu removes
# superseded versions from its archive, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/venv/bin:$PATH


# This layer changes only with pyproject.toml.
FROM system AS dependencies
WORKDIR /src
COPY pyproject.toml .
RUN python3 -m venv /opt/venv \
    && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*p['dependencies'], *p['optional-dependencies']['onnx'], sep='\n')" > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt "torch==2.14.1"


FROM system AS wheel
# Such as "80;90". Empty builds for all.
ARG ASR_APP_CUDA_ARCHS=""
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/venv && pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .


FROM system
COPY --from=dependencies /opt/venv /opt/venv
RUN --mount=from=wheel,source=/wheels,target=/wheels \
    pip install --no-cache-dir --no-deps /wheels/*.whl \
    && useradd --uid 10001 --no-create-home asr \
    && install -d -m 1777 /workspace /workspace/runs
# These let the image run as any user id, so that the files in a volume can belong to the caller.
ENV HOME=/workspace USER=asr
USER 10001
WORKDIR /workspace
ENTRYPOINT ["python", "-m"]
CMD ["asr_app.train"]
