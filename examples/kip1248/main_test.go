package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	story := regexp.MustCompile(`(?s)served 0 tiered bytes, and the gateway 0\..*The kip-1248 locator.*38000 records came from storage.*and 2000 from the broker`)
	if !story.MatchString(out.String()) {
		t.Errorf("the output is:\n%s", &out)
	}
}
