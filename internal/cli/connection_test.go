package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestASecondConnectionHasItsOwnNames(t *testing.T) {
	t.Setenv("KTIER_SASL_PASSWORD", "of the source")
	t.Setenv("KTIER_TO_SASL_PASSWORD", "")
	t.Setenv("KTIER_TO_SASL_TOKEN", "of the target")
	for args, want := range map[string]string{
		"--to-brokers a:1 --to-sasl oauthbearer":   "",
		"--to-brokers ssl://a:1":                   "--to-brokers: want host:port, as in a:9092,b:9092; --to-tls and --to-sasl",
		"--tls-cert a --to-tls-key b":              "--to-tls-key needs --to-tls-cert",
		"--to-tls-ca absent":                       "--to-tls-ca: cannot read",
		"--to-sasl plain":                          "--to-sasl plain needs --to-sasl-user",
		"--to-sasl plain --to-sasl-user u":         "$KTIER_TO_SASL_PASSWORD or in a --to-sasl-password-file",
		"--to-sasl plain --to-sasl-token-file one": "not --to-sasl-token-file",
	} {
		var from, to connectionFlags
		cmd := new(cobra.Command)
		from.register(cmd, "")
		to.register(cmd, "to-")
		if err := cmd.ParseFlags(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		err := to.validate(cmd)
		if err == nil {
			_, err = to.clientOptions()
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestAClientsPropertiesReachItsOwnConnectionOnly(t *testing.T) {
	file := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(file, []byte("bootstrap.servers=127.0.0.1:1\nclient.id=restore\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var from, to connectionFlags
	cmd := new(cobra.Command)
	from.register(cmd, "")
	to.register(cmd, "to-")
	if err := cmp.Or(cmd.ParseFlags([]string{"--brokers", "127.0.0.1:2", "--to-command-config", file}), from.validate(cmd), to.validate(cmd)); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[*connectionFlags]string{&from: "ktier [127.0.0.1:2]", &to: "restore [127.0.0.1:1]"} {
		opts, err := flags.clientOptions()
		client, clientErr := kgo.NewClient(opts...)
		if err := cmp.Or(err, clientErr); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%s %s", client.OptValue(kgo.ClientID), client.OptValue(kgo.SeedBrokers)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		client.Close()
	}
}

func TestWithNoBrokerTheFilesBrokersAreNotRead(t *testing.T) {
	folder := t.TempDir()
	file := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(file, []byte("bootstrap.servers=${env:BROKERS}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if status, _, stderr := runCommand(t, "topics", "--storage", "file://"+folder, "--command-config", file); status != 0 {
		t.Errorf("status %d: %s", status, stderr)
	}
}
