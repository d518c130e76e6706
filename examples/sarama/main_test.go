package main

import (
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/polltest"
)

func TestRun(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes and reads 50,000 records")
	}
	var out strings.Builder
	if err := run(polltest.Context(t), &out); err != nil {
		t.Fatal(err)
	}
	// The 99th transaction is the last that commits, and each has 500 records and a marker.
	if want := "Read 40000 committed records, up to offset 49597. The broker served 0 tiered bytes.\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
