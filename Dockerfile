FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/onrecord \
    && /opt/onrecord/bin/pip install --no-cache-dir --constraint constraints.txt '.[aws,azure,google]'

FROM python:3.11-slim
COPY --from=build /opt/onrecord /opt/onrecord
RUN useradd --uid 10001 --no-create-home onrecord && install -d -m 700 -o onrecord /data
USER 10001
ENV PATH=/opt/onrecord/bin:$PATH ONRECORD_DATA_DIR=/data PYTHONUNBUFFERED=1
# Holds the key file, and the database too unless ONRECORD_DATABASE_URL is set.
VOLUME /data
EXPOSE 8787
ENTRYPOINT ["onrecord"]
CMD ["serve", "--host", "0.0.0.0"]
