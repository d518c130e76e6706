# From the repository's root: docker build -f deploy/Dockerfile -t ktier .
#
# This file has not been built by Docker.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ktier ./cmd/ktier && mkdir /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ktier /ktier
# An export to a bucket keeps its files here until they are uploaded.
COPY --from=build --chown=65532:65532 /out/tmp /tmp
USER 65532:65532
ENTRYPOINT ["/ktier"]
