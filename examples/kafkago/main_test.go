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
	// Each of the 100 transactions has 500 records and a marker.
	if want := "Read 50100 messages, up to offset 50099. The broker served 0 tiered bytes.\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
