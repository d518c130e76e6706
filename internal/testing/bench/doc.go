// Package bench measures ktier beside a broker and beside a raw download, each
// reader in its own process. It holds only benchmarks, most of which need Linux;
// docs/performance.md has the method and the results.
package bench
