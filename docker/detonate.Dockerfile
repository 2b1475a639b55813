# An image of detonate itself, for a privileged container or Pod. `cargo xtask image` builds it.
# Its base is the sandbox's image, from Dockerfile, and its context is a folder with a static `detonate`.
ARG SANDBOX=detonate-tools
FROM ${SANDBOX}

# Further Debian packages. The native sandbox shows a server this image's programs.
ARG PACKAGES=libfaketime
RUN [ -z "$PACKAGES" ] || { \
        apt-get -qq update && \
        DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $PACKAGES && \
        rm -rf /var/lib/apt/lists/*; \
    }

COPY detonate /usr/local/bin/detonate
ENV DETONATE_SANDBOX=native
WORKDIR /work
ENTRYPOINT ["detonate"]
CMD ["doctor"]
