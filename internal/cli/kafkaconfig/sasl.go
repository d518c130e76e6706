package kafkaconfig

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Mechanism returns sasl.mechanism, in lower case.
func (c Client) Mechanism() (string, error) {
	l := c.lookup("sasl.")
	// Kerberos's and OAuth's settings do nothing under another mechanism, and the rest are timers.
	c.refuseOthers(l, "sasl.", "mechanism", "jaas.config", "client.callback.handler.class", "login.", "kerberos.", "oauthbearer.",
		"enabled.mechanisms", "mechanism.inter.broker.protocol") // a broker's settings that clients' files often have
	mechanism := l.oneOf("mechanism", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
	if mechanism == "" {
		l.refuse("mechanism", "it is not set, which means GSSAPI, and ktier does not support Kerberos")
	}
	return strings.ToLower(mechanism), l.err
}

// A Login is the user of PLAIN or SCRAM.
type Login struct {
	User, Password string
	IsToken        bool // they are a delegation token's ID and HMAC
}

// Login returns what sasl.jaas.config has of a user and a password.
func (c Client) Login() (Login, error) {
	l := c.lookup("sasl.")
	for _, name := range []string{"client.callback.handler.class", "login.callback.handler.class", "login.class"} {
		if l.get(name) != "" {
			l.refuse(name, "ktier cannot run a Java class to log in")
		}
	}
	module, options := l.jaas()
	if module != "" && !strings.HasSuffix(module, ".plain.PlainLoginModule") && !strings.HasSuffix(module, ".scram.ScramLoginModule") {
		l.refuse("jaas.config", "for PLAIN and SCRAM, ktier supports only Kafka's PlainLoginModule and ScramLoginModule")
	}
	return Login{options["username"], options["password"], strings.EqualFold(options["tokenauth"], "true")}, l.err
}

// OAuthExtensions returns the SASL extensions that sasl.jaas.config sends with a token.
func (c Client) OAuthExtensions() (map[string]string, error) {
	l := c.lookup("sasl.")
	_, options := l.jaas()
	extensions := make(map[string]string)
	for option, value := range options {
		if name, ok := strings.CutPrefix(option, "extension_"); ok {
			extensions[name] = value
		}
	}
	return extensions, l.err
}

// RefuseTokenSource returns an error if the file says how to get an OAuth token.
func (c Client) RefuseTokenSource() error {
	l := c.lookup("sasl.")
	for _, name := range []string{"oauthbearer.token.endpoint.url", "login.callback.handler.class", "jaas.config"} {
		if l.has(name) {
			l.refuse(name, "ktier does not fetch or make tokens")
		}
	}
	return l.err
}

func (l *lookup) jaas() (module string, options map[string]string) {
	line := l.get("jaas.config")
	if line == "" {
		return "", nil
	}
	module, options, err := parseJAAS(line)
	l.fail("jaas.config", err)
	return module, options
}

var (
	// jaasToken matches a comment, a quoted string, a word, or any other character.
	jaasToken  = regexp.MustCompile(`(?s)/\*.*?\*/|//[^\n]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s=;"']+|\S`)
	jaasEscape = regexp.MustCompile(`(?s)\\(?:[0-3][0-7]{2}|.)`)

	controlFlags = []string{"required", "requisite", "sufficient", "optional"}
)

// parseJAAS reads one login module's entry: MODULE FLAG name=value ... ;
func parseJAAS(line string) (module string, options map[string]string, err error) {
	tokens := slices.DeleteFunc(jaasToken.FindAllString(line, -1), func(token string) bool {
		return strings.HasPrefix(token, "/*") || strings.HasPrefix(token, "//")
	})
	malformed := errors.New(`want one entry, as in: MODULE required username="ann" password="secret";`)
	switch end := slices.Index(tokens, ";"); {
	case end < 0:
		return "", nil, errors.New("it does not end with a semicolon; to go on in the next line, a line must end with a backslash and no space")
	case end != len(tokens)-1 || end%3 != 2 || !slices.Contains(controlFlags, strings.ToLower(tokens[1])):
		return "", nil, malformed
	}
	options = make(map[string]string)
	for option := range slices.Chunk(tokens[2:len(tokens)-1], 3) {
		// Curly quotes, from a document, would become part of the value.
		if value := option[2]; option[1] != "=" || slices.Contains([]string{`"`, "'", "="}, value) || value[0] >= utf8.RuneSelf {
			return "", nil, malformed
		}
		options[option[0]] = unquote(option[2])
	}
	return tokens[0], options, nil
}

// unquote follows Java's StreamTokenizer, in which an unknown escape is its own character.
func unquote(token string) string {
	if token[0] != '"' && token[0] != '\'' {
		return token
	}
	return jaasEscape.ReplaceAllStringFunc(token[1:len(token)-1], func(escape string) string {
		if char, _, _, err := strconv.UnquoteChar(escape, 0); err == nil {
			return string(char)
		}
		return escape[1:]
	})
}
