// Package imports checks the module as its users get it: what each package pulls
// into a binary, and that it can be fetched and built from outside.
package imports

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ktier/ktier/"

var (
	stores = []string{"s3", "gcs", "azure", "file", "signedurl"}
	sdks   = map[string][]string{
		"s3":    {"github.com/aws/"},
		"gcs":   {"cloud.google.com/", "google.golang.org/api"},
		"azure": {"github.com/Azure/"},
	}
	testOnly = []string{
		"testing", "net/http/httptest", "github.com/twmb/franz-go/pkg/kfake", "github.com/johannesboyne/", "github.com/fsouza/",
		module + "internal/testing/",
	}
)

// packagesFor returns the consumer, one store and every layout.
func packagesFor(store string) []string {
	return []string{"consumer", "remotereader/" + store, "remotereader/aiven", "remotereader/kafkalocal", "remotereader/pinterest"}
}

func hasAnyPrefix(s string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// forbid fails the test if the packages depend on any that starts with a prefix.
func forbid(t *testing.T, packages, prefixes []string) {
	t.Helper()
	args := []string{"list", "-deps"}
	for _, name := range packages {
		args = append(args, module+name)
	}
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	deps := strings.Fields(string(out))
	if err != nil || !slices.Contains(deps, module+packages[0]) {
		t.Fatalf("go %v: %v", args, err)
	}
	for _, prefix := range prefixes {
		if i := slices.IndexFunc(deps, func(dep string) bool { return strings.HasPrefix(dep, prefix) }); i >= 0 {
			t.Errorf("%v link %s", packages, deps[i])
		}
	}
}

func TestAProgramLinksOnlyItsOwnCloud(t *testing.T) {
	for _, store := range stores {
		forbidden := slices.Clone(testOnly)
		for cloud, prefixes := range sdks {
			if cloud != store {
				forbidden = append(forbidden, prefixes...)
			}
		}
		forbid(t, packagesFor(store), forbidden)
	}
}

func TestTheCommandLinksNoTestServer(t *testing.T) {
	forbid(t, []string{"cmd/ktier"}, testOnly[2:])
}

// The examples are left out, since some of them start the embedded cluster.
func TestNoProductPackageImportsATestRig(t *testing.T) {
	rigs, checked := module+"internal/testing/", 0
	for line := range strings.Lines(run(t, "../../..", nil, "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		names := strings.Fields(line)
		if hasAnyPrefix(names[0], []string{rigs, module + "examples/"}) {
			continue
		}
		checked++
		for _, imported := range names[1:] {
			if hasAnyPrefix(imported, []string{rigs, module + "examples/"}) {
				t.Errorf("%s imports %s", names[0], imported)
			}
		}
	}
	if checked == 0 {
		t.Error("go list named no product package")
	}
}

func TestImportsPointOneWay(t *testing.T) {
	forbid(t, []string{"fallback"}, []string{module + "re", module + "consumer", "net/"})
	forbid(t, []string{"recordbatch"}, []string{module + "internal/tier/pipeline", module + "remotereader", module + "consumer"})
	forbid(t, []string{"remotereader"}, []string{module + "recordbatch", module + "consumer", "github.com/twmb/"})
}
