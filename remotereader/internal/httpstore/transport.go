// Package httpstore holds what the stores that speak HTTP have in common: a
// transport, the checks on a ranged reply, and errors that hold no secret.
package httpstore

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const idleConnections = 512

// NewTransport returns a transport for many parallel ranged reads. It speaks
// only HTTP/1.1, since HTTP/2 would put them all on one connection. Later connections
// resume the TLS session of an earlier one, which saves both sides a signature.
func NewTransport() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         newSpreadingDialer().DialContext,
		TLSClientConfig:     &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout: 10 * time.Second,
		Protocols:           &protocols,
		DisableCompression:  true,
		MaxIdleConns:        idleConnections,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     time.Minute,
	}
}

// NewClient returns a client that follows no redirect, which would carry a
// signature to another host.
func NewClient(transport http.RoundTripper) *http.Client {
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// InDomain reports whether a URL's host lies below one of the domains.
func InDomain(address string, domains ...string) bool {
	u, err := url.Parse(address)
	return err == nil && slices.ContainsFunc(domains, func(domain string) bool { return strings.HasSuffix(u.Hostname(), "."+domain) })
}
