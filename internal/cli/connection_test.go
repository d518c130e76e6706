package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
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
