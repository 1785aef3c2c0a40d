# A container with zonecast and the few libraries that it links. docs/container.md says how to use it.

ARG RUST_IMAGE=rust:1.95

FROM ${RUST_IMAGE} AS compile
COPY . /source
RUN cargo install --locked --path /source/crates/zonecast --root /built

FROM ${RUST_IMAGE} AS assemble
COPY --from=compile /built/bin/zonecast /image/usr/bin/zonecast
COPY config/container/single.toml /image/etc/zonecast/zonecast.toml
RUN strip /image/usr/bin/zonecast \
 && ldd /image/usr/bin/zonecast | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /image \
 && echo 'zonecast:x:53:53::/var/lib/zonecast:' > /image/etc/passwd \
 && echo 'zonecast:x:53:' > /image/etc/group \
 && mkdir -p /image/etc/zonecast/zones /image/var/lib/zonecast /image/var/tmp \
 && chown 53:53 /image/var/lib/zonecast /image/var/tmp

FROM scratch
COPY --from=assemble /image/ /
ENV ZONECAST_SOCKET=/var/lib/zonecast/control.sock
USER 53:53
VOLUME /var/lib/zonecast
EXPOSE 5300/udp 5300/tcp
HEALTHCHECK --start-period=10m CMD ["/usr/bin/zonecast", "ctl", "status"]
ENTRYPOINT ["/usr/bin/zonecast"]
CMD ["serve", "--config", "/etc/zonecast/zonecast.toml"]
