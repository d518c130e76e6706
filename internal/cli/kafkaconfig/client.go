package kafkaconfig

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Client is the properties of a Kafka client. The zero Client sets nothing.
type Client struct{ file }

// ReadClient reads a client's properties. Errors start with label.
func ReadClient(label, path string) (Client, error) {
	f, err := readFile(label, path)
	if err == nil && (f.values["process.roles"] != "" || f.values["log.dirs"] != "") {
		err = fmt.Errorf("%s: this is a broker's file, not a client's", label)
	}
	return Client{f}, err
}

// listenerName is what Java's client allows before a broker's host, and ignores.
var listenerName = regexp.MustCompile(`^\w+://`)

// Brokers returns bootstrap.servers.
func (c Client) Brokers() ([]string, error) {
	l := c.lookup("")
	brokers := l.list("bootstrap.servers")
	for i := range brokers {
		if brokers[i] = listenerName.ReplaceAllString(brokers[i], ""); strings.ContainsAny(brokers[i], `/@"'#;`) {
			l.refuse("bootstrap.servers", "want host:port, as in a:9092,b:9092, with no quotes or comment")
		}
	}
	return brokers, l.err
}

// ID returns client.id.
func (c Client) ID() (string, error) {
	l := c.lookup("")
	id := l.get("client.id")
	return id, l.err
}

// Isolation returns isolation.level.
func (c Client) Isolation() (string, error) {
	l := c.lookup("")
	level := l.oneOf("isolation.level", "read_uncommitted", "read_committed")
	return level, l.err
}

// A Protocol says what a connection uses.
type Protocol struct{ TLS, SASL bool }

// Protocol returns security.protocol, with what flags have turned on. Kafka ignores the
// ssl and sasl settings of a file that has no protocol. Here they are refused, since the
// connection would lack the protection that they were written for.
func (c Client) Protocol(flags Protocol) (Protocol, error) {
	l := c.lookup("")
	name := l.oneOf("security.protocol", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
	p := Protocol{TLS: flags.TLS || strings.HasSuffix(name, "SSL"), SASL: flags.SASL || strings.HasPrefix(name, "SASL")}
	c.refuseOthers(l, "security.", "protocol", "inter.broker.protocol")
	if name != "" {
		return p, l.err
	}
	if ssl := c.setWithPrefix("ssl."); !p.TLS && ssl != nil {
		l.refuse(ssl[0], "it needs security.protocol=SSL or SASL_SSL")
	}
	if sasl := c.setWithPrefix("sasl."); !p.SASL && sasl != nil {
		l.refuse(sasl[0], "it needs security.protocol=SASL_SSL or SASL_PLAINTEXT")
	}
	for _, other := range c.setWithPrefix("") {
		if !p.TLS && otherProtocolName.MatchString(other) && strings.Contains(strings.ToUpper(c.values[other]), "SSL") {
			l.refuse(other, "a client reads only security.protocol, which is not set")
		}
	}
	return p, l.err
}

// otherProtocolName matches what Connect, MirrorMaker, brokers and containers call
// security.protocol, such as consumer.security.protocol and KAFKA_SECURITY_PROTOCOL.
var otherProtocolName = regexp.MustCompile(`security[._-](inter[._-]broker[._-])?protocol$`)

// refuseOthers refuses any setting under prefix but the known ones. One that ends with a
// dot stands for all that start with it.
func (c Client) refuseOthers(l *lookup, prefix string, known ...string) {
	for _, name := range c.setWithPrefix(prefix) {
		if !slices.ContainsFunc(known, func(k string) bool {
			return name == prefix+k || strings.HasSuffix(k, ".") && strings.HasPrefix(name, prefix+k)
		}) {
			l.refuse(strings.TrimPrefix(name, l.prefix), "ktier does not support this security setting")
		}
	}
}
