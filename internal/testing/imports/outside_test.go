package imports

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ktier/ktier/internal/testing/corpus"
	"github.com/ktier/ktier/internal/testing/embedded"
	"github.com/ktier/ktier/internal/testing/embedded/recorded"
	"github.com/ktier/ktier/internal/testing/polltest"
)

const (
	modulePath = "github.com/ktier/ktier"
	version    = "v0.0.1"

	program = `package main

import (
	"context"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ktier/ktier/consumer"
	"github.com/ktier/ktier/remotereader/aiven"
	"github.com/ktier/ktier/remotereader/s3"
)

func main() {
	ctx := context.Background()
	%s
}
`
)

func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// A new module gets the last commit, once by git and once as a module zip, and
// runs the README's snippet on a topic that real Kafka tiered.
func TestFromOutsideTheCheckout(t *testing.T) {
	if os.Getenv("CI") != "true" || testing.Short() {
		t.Skip("it may compile every dependency again: set CI=true")
	}
	const topic = "append-time"
	c := corpus.Load(t, corpus.Aiven)
	cluster := recorded.Start(t, c, embedded.Options{})
	readme, err := os.ReadFile("../../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, snippet, _ := strings.Cut(string(readme), "```go\n")
	snippet, _, _ = strings.Cut(snippet, "```")
	snippet = strings.NewReplacer("localhost:9092", cluster.Addrs()[0], "kafka-tier", embedded.S3Bucket, "orders", topic).Replace(snippet)

	work := t.TempDir()
	repo, proxy := filepath.Join(work, "repo"), filepath.Join(work, "proxy")
	versions := filepath.Join(proxy, modulePath, "@v")
	run(t, "../../..", nil, "git", "clone", "--quiet", ".", repo)
	run(t, repo, nil, "git", "tag", "--force", version)
	run(t, repo, nil, "mkdir", "-p", versions)
	run(t, repo, nil, "git", "archive", "--format=zip", "--prefix="+modulePath+"@"+version+"/", "-o", filepath.Join(versions, version+".zip"), "HEAD")
	run(t, repo, nil, "cp", "go.mod", filepath.Join(versions, version+".mod"))
	write(t, filepath.Join(versions, version+".info"), fmt.Sprintf(`{"Version":%q}`, version))
	downloaded := "file://" + run(t, repo, nil, "go", "env", "GOMODCACHE") + "/cache/download"
	// With -trimpath among these, the build reuses what the caller has compiled.
	flags := run(t, repo, nil, "go", "env", "GOFLAGS") + " -mod=mod -modcacherw -trimpath -buildvcs=false"

	for way, env := range map[string][]string{
		"git": {"GOPROXY=" + downloaded, "GONOPROXY=" + modulePath, "GIT_ALLOW_PROTOCOL=file",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath},
		"zip": {"GOPROXY=file://" + proxy + "," + downloaded},
	} {
		t.Run(way, func(t *testing.T) {
			dir := t.TempDir()
			env = append(env, "GOMODCACHE="+filepath.Join(t.TempDir(), "modules"), "GOSUMDB=off", "GOFLAGS="+flags)
			write(t, filepath.Join(dir, "main.go"), fmt.Sprintf(program, snippet))
			write(t, filepath.Join(dir, "go.mod"), fmt.Sprintf("module example.com/user\n\ngo 1.26.0\n\nrequire %s %s\n", modulePath, version))
			run(t, dir, env, "go", "build", "-o", "user", ".")

			user := exec.CommandContext(polltest.Context(t), filepath.Join(dir, "user"))
			user.Env = []string{
				"AWS_ENDPOINT_URL=" + cluster.S3Endpoint(), "AWS_REGION=" + embedded.S3Region, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test",
				"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
			}
			out, err := user.StdoutPipe()
			if err != nil || user.Start() != nil {
				t.Fatal("the program did not start", err)
			}
			defer func() { _, _ = user.Process.Kill(), user.Wait() }()
			lines := bufio.NewScanner(out)
			for _, want := range c.Expected(topic, 0, false) {
				for found := false; !found; { // a value can span lines
					if !lines.Scan() {
						t.Fatalf("offset %d never came", want.Offset)
					}
					found = strings.HasPrefix(lines.Text(), fmt.Sprint(want.Offset, " "))
				}
			}
			if remote, local := cluster.TieredBytesServed(); remote+local > 0 {
				t.Errorf("the broker served %d tiered bytes", remote+local)
			}
		})
	}
}
