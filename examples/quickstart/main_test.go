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
	story := regexp.MustCompile(`(?s)from storage.*breaking.*falling back.*repairing.*from storage.*from broker.*fallback +[1-9].*Read all 40000`)
	if !story.MatchString(out.String()) {
		t.Errorf("the output is:\n%s", &out)
	}
}
