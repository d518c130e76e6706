package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A flagPrefix starts the names of one cluster's flags and variables. It is empty for the
// cluster that is read.
type flagPrefix string

// name turns "tls" into "to-tls".
func (p flagPrefix) name(flag string) string { return string(p) + flag }

// flag turns "tls" into "--to-tls".
func (p flagPrefix) flag(flag string) string { return "--" + p.name(flag) }

// variable turns "SASL_TOKEN" into "KTIER_TO_SASL_TOKEN".
func (p flagPrefix) variable(name string) string {
	return "KTIER_" + strings.ToUpper(strings.ReplaceAll(string(p), "-", "_")) + name
}

// connectionFlags say how to reach one cluster: its brokers, TLS and SASL.
type connectionFlags struct {
	prefix   flagPrefix
	brokers  []string
	security security
}

// register adds the flags. With the prefix "to-" they are --to-brokers, --to-tls and so on.
func (c *connectionFlags) register(cmd *cobra.Command, prefix flagPrefix) {
	c.prefix = prefix
	cmd.Flags().Var(listed(&c.brokers, "host:port,...", nonEmpty), prefix.name("brokers"), "seed brokers")
	c.security.register(cmd, prefix)
}

// validate leaves it to the caller to require brokers, which it must do afterwards.
func (c *connectionFlags) validate(cmd *cobra.Command) error {
	if strings.ContainsAny(strings.Join(c.brokers, ""), "/@") {
		// The flag's own parser would quote the value, and any password in it.
		return fmt.Errorf("%s: want host:port, as in a:9092,b:9092; %s and %s choose the protocol and the login",
			c.prefix.flag("brokers"), c.prefix.flag("tls"), c.prefix.flag("sasl"))
	}
	return c.security.validate(cmd)
}

// clientOptions are how a kgo.Client reaches the brokers. It reads the files that the flags name.
func (c *connectionFlags) clientOptions() ([]kgo.Opt, error) {
	opts, err := c.security.options()
	return append(opts, kgo.SeedBrokers(c.brokers...), kgo.ClientID("ktier")), err
}
