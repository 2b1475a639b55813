# The sandbox's image: Node, Python, git, and the compilers that source builds need.
# It holds no server. detonate mounts that, and sets the user and the limits, for each run.
ARG BASE=node:24-bookworm
FROM ${BASE}

# A base that already has everything needs no network.
RUN for program in python3 pip3 git curl ps c++ make; do \
        command -v "$program" >/dev/null || missing=yes; \
    done; \
    [ -z "$missing" ] || { \
        apt-get -qq update && \
        DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
            ca-certificates curl g++ git make procps python3 python3-dev python3-pip python3-venv && \
        rm -rf /var/lib/apt/lists/*; \
    }

# An interpreter of the host is mounted at its own path, which may be in root's home. So that must be
# open, and hold nothing of the base image's.
RUN rm -rf /root && mkdir -m 755 /root

# detonate reads the last two lines of output, and keeps them as labels.
RUN ln -sf "$(command -v python3)" /usr/local/bin/python && \
    node -p '`runtime node ${process.versions.node} ${process.execPath}`' && \
    python3 -c 'import platform, sys; print("runtime python", platform.python_version(), sys.executable)'
