FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY services services
RUN python -m venv /opt/berth && /opt/berth/bin/pip install --no-cache-dir ".[gpu,kubernetes]"

FROM python:3.12-slim
COPY --from=build /opt/berth /opt/berth
RUN useradd --uid 10001 --user-group --create-home berth \
    && install --directory --owner berth --group berth /var/lib/berth
ENV PATH=/opt/berth/bin:$PATH
# A number, so that Kubernetes can see that it is not root.
USER 10001
WORKDIR /home/berth
ENTRYPOINT ["berth"]
CMD ["--help"]
