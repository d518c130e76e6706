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
	sdks = map[string][]string{
		"s3":    {"github.com/aws/"},
		"gcs":   {"cloud.google.com/", "google.golang.org/api"},
		"azure": {"github.com/Azure/"},
	}
	testOnly = []string{
		"testing", "net/http/httptest", "github.com/twmb/franz-go/pkg/kfake", "github.com/johannesboyne/", "github.com/fsouza/",
		module + "internal/testing/embedded", module + "internal/testing/corpus", module + "internal/testing/memstore", module + "internal/testing/upload",
	}
)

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
	for _, store := range []string{"s3", "gcs", "azure", "file", "signedurl"} {
		forbidden := slices.Clone(testOnly)
		for cloud, prefixes := range sdks {
			if cloud != store {
				forbidden = append(forbidden, prefixes...)
			}
		}
		forbid(t, []string{"consumer", "remotereader/" + store, "remotereader/aiven", "remotereader/kafkalocal", "remotereader/pinterest"}, forbidden)
	}
}

func TestTheCommandLinksNoTestServer(t *testing.T) {
	forbid(t, []string{"cmd/ktier"}, testOnly[2:])
}

func TestImportsPointOneWay(t *testing.T) {
	forbid(t, []string{"fallback", "internal/recovery"}, []string{module + "re", module + "consumer", "net/"})
	forbid(t, []string{"recordbatch"}, []string{module + "internal/tier/pipeline", module + "remotereader", module + "consumer"})
	forbid(t, []string{"remotereader"}, []string{module + "recordbatch", module + "consumer", "github.com/twmb/"})
}
