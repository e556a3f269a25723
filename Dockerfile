# Training and evaluation on GPUs; docs/install.md has the commands. The host needs driver 580 or newer.
# The stages share a base, so that the wheel suits the Python that runs it. torch's wheels bring CUDA's libraries.
ARG BASE=nvidia/cuda:13.0.2-base-ubuntu24.04

FROM ${BASE} AS system
# torch compiles some of its GPU kernels at run time, so the final image needs the compiler too. Ubuntu removes
# superseded versions from its archive, so pinning them would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH


# The package's dependencies, and those of every extra but `dev`.
FROM system AS requirements
WORKDIR /src
COPY pyproject.toml .
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; del extras['dev']; \
print(*(name for name in sum(extras.values(), project['dependencies']) if not name.startswith('asr_app[')), sep='\n')" \
    > requirements.txt


# The kernels are built in an empty package, so that a change of Python files does not compile them again.
FROM system AS kernels
# Such as "80;90". Empty builds for all.
ARG ASR_APP_CUDA_ARCHS=""
WORKDIR /src
COPY pyproject.toml CMakeLists.txt LICENSE ./
COPY cmake cmake
COPY csrc csrc
RUN mkdir asr_app conf && touch README.md && pip install --no-cache-dir --no-deps --target /kernels .


FROM system AS wheel
WORKDIR /src
COPY . .
COPY --from=kernels /kernels/asr_app/native asr_app/native
# Nothing is compiled here, so NVIDIA's compiler need not be fetched.
RUN ASR_APP_CUDA=off pip wheel --no-cache-dir --no-deps --config-settings wheel.cmake=false --wheel-dir /wheels .


FROM system
# torch is most of the image, so it has a layer that outlasts changes to pyproject.toml.
RUN pip install --no-cache-dir "torch==2.14.1"
COPY --from=requirements /src/requirements.txt /opt/
RUN pip install --no-cache-dir --requirement /opt/requirements.txt
COPY --from=wheel /wheels /opt/wheel
RUN pip install --no-cache-dir --no-deps /opt/wheel/*.whl \
    && pip check \
    && useradd --uid 10001 --no-create-home asr \
    && install -d -m 1777 /workspace /workspace/runs
# These let the image run as any user id, so that the files in a volume can belong to the caller.
ENV HOME=/workspace USER=asr
# MLflow looks for git, which a run does not need.
ENV GIT_PYTHON_REFRESH=quiet
USER 10001
WORKDIR /workspace
ENTRYPOINT ["python", "-m"]
CMD ["asr_app.train"]
