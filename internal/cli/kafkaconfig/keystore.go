package kafkaconfig

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/ktier/ktier/internal/cli/secretfile"
)

// Roots returns the trust store's certificates, or nil if the file names none.
func (c Client) Roots() (*x509.CertPool, error) {
	l := c.lookup("ssl.")
	s, setting := l.readStore("truststore", "certificates")
	if setting == "" {
		return nil, l.err
	}
	// Like Java, this also trusts the certificate of a key, but not the rest of its chain.
	trusted := append(s.trusted, s.chain[:min(len(s.chain), 1)]...)
	if len(trusted) == 0 {
		l.refuse(setting, "it holds no certificate")
	}
	return poolOf(trusted), l.err
}

// HasCertificate reports whether the file names a key store.
func (c Client) HasCertificate() bool {
	return c.values["ssl.keystore.location"]+c.values["ssl.keystore.key"]+c.values["ssl.keystore.certificate.chain"] != ""
}

// Certificate reads the key store afresh.
func (c Client) Certificate() (*tls.Certificate, error) {
	l := c.lookup("ssl.")
	s, setting := l.readStore("keystore", "key", "certificate.chain")
	if len(s.chain) == 0 {
		l.refuse(cmp.Or(setting, "keystore.location"), "want a private key and its certificate")
	}
	certificate := &tls.Certificate{PrivateKey: s.key}
	for _, each := range s.chain {
		certificate.Certificate = append(certificate.Certificate, each.Raw)
	}
	return certificate, l.err
}

// A store is what a key store or a trust store holds.
type store struct {
	key            crypto.PrivateKey
	chain, trusted []*x509.Certificate // chain starts with the key's certificate
}

var jksMagic = []byte{0xfe, 0xed, 0xfe, 0xed}

// readStore reads the "keystore" or the "truststore", from its location or from the
// settings that hold PEM text. It returns the setting that it used, or "" if none is set.
func (l *lookup) readStore(kind string, inline ...string) (s store, setting string) {
	var text string
	for _, name := range inline {
		if value := l.get(kind + "." + name); value != "" {
			text, setting = text+value, cmp.Or(setting, kind+"."+name)
		}
	}
	path := l.get(kind + ".location")
	if path == "" && text == "" {
		return s, ""
	}
	format, password, keyPassword := l.oneOf(kind+".type", "JKS", "PKCS12", "PEM"), l.get(kind+".password"), ""
	wantsKey := kind == "keystore"
	if wantsKey {
		keyPassword = l.get("key.password")
	}
	var data []byte
	var err error
	switch {
	case path == "":
		s, err = parsePEM(text, wantsKey, keyPassword)
	case text != "":
		err = fmt.Errorf("it cannot be used with ssl.%s.location", kind)
	case format == "PEM":
		if data, err = secretfile.ReadText(path); err == nil {
			s, err = parsePEM(string(data), wantsKey, keyPassword)
		}
	default:
		// Java reads either format under either type, and keytool writes PKCS#12 whatever the file's name.
		switch data, err = secretfile.Read(path); {
		case err != nil:
		case bytes.HasPrefix(data, jksMagic):
			s, err = parseJKS(data, password, wantsKey, cmp.Or(keyPassword, password))
		case pemBlock.Match(data):
			err = fmt.Errorf("it is a PEM file: set ssl.%s.type=PEM", kind)
		default:
			s, err = parsePKCS12(data, password)
		}
	}
	if setting = cmp.Or(setting, kind+".location"); errors.Is(err, pkcs12.ErrIncorrectPassword) {
		l.refuse(kind+".password", "it does not open the store")
	}
	l.fail(setting, err)
	return s, setting
}

var errKeyPassword = errors.New("ssl.key.password does not open the private key")

func parseJKS(data []byte, password string, wantsKey bool, keyPassword string) (s store, err error) {
	jks := keystore.New()
	// The library checks the digest last, and has no value for that error. Java leaves the
	// check out if there is no password, as is usual for a trust store.
	switch err := jks.Load(bytes.NewReader(data), []byte(password)); {
	case err == nil:
	case err.Error() != "got invalid digest":
		return s, fmt.Errorf("not a whole JKS file: %w", err)
	case password != "":
		return s, pkcs12.ErrIncorrectPassword
	}
	for _, alias := range jks.Aliases() {
		chain, err := jks.GetPrivateKeyEntryCertificateChain(alias)
		isKey := err == nil
		if entry, err := jks.GetTrustedCertificateEntry(alias); err == nil {
			chain = []keystore.Certificate{entry.Certificate}
		}
		var der []byte
		for _, certificate := range chain {
			der = append(der, certificate.Content...)
		}
		certificates, err := x509.ParseCertificates(der)
		switch {
		case !wantsKey: // one of many authorities that Go cannot parse does not spoil the rest
			s.trusted = append(s.trusted, certificates[:min(len(certificates), 1)]...)
		case !isKey:
		case err != nil:
			return s, err
		case s.key != nil:
			return s, errors.New("it holds several private keys: leave only this client's")
		default:
			entry, err := jks.GetPrivateKeyEntry(alias, []byte(keyPassword))
			if err != nil {
				return s, errKeyPassword
			}
			if s.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
				return s, err
			}
			s.chain = certificates
		}
	}
	return s, nil
}

func parsePKCS12(data []byte, password string) (store, error) {
	trusted, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil && !errors.Is(err, pkcs12.ErrIncorrectPassword) {
		// Java opens a store that has no password with any, such as the customary "changeit".
		trusted, err = pkcs12.DecodeTrustStore(data, "")
	}
	if err == nil {
		return store{trusted: trusted}, nil
	}
	key, first, rest, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return store{}, fmt.Errorf("want JKS, or PKCS#12 as keytool writes it with at most one private key: %w", err)
	}
	return storeOf(key, append([]*x509.Certificate{first}, rest...))
}

// pemBlock allows for text whose line breaks are gone, as after a backslash in a properties file.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z ]+)-----(.*?)-----END`)

func parsePEM(text string, wantsKey bool, keyPassword string) (store, error) {
	var key crypto.PrivateKey
	var certificates []*x509.Certificate
	for _, block := range pemBlock.FindAllStringSubmatch(text, -1) {
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(block[2]), ""))
		switch kind := block[1]; {
		case err != nil:
		case kind == "CERTIFICATE":
			var certificate *x509.Certificate
			if certificate, err = x509.ParseCertificate(der); err == nil {
				certificates = append(certificates, certificate)
			} else if !wantsKey {
				continue // one of many authorities that Go cannot parse does not spoil the rest
			}
		case !wantsKey:
		case kind == "PRIVATE KEY":
			key, err = x509.ParsePKCS8PrivateKey(der)
		case kind == "ENCRYPTED PRIVATE KEY":
			if key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(keyPassword)); err != nil {
				err = fmt.Errorf("%w, or it is not encrypted with PBES2, as by 'openssl pkcs8 -topk8 -v2 aes256'", errKeyPassword)
			}
		case strings.HasSuffix(kind, "PRIVATE KEY"):
			err = errors.New("the key is not in PKCS#8, as Kafka wants: convert it with 'openssl pkcs8 -topk8'")
		}
		if err != nil {
			return store{}, fmt.Errorf("PEM %s: %w", strings.ToLower(block[1]), err)
		}
	}
	return storeOf(key, certificates)
}

// storeOf picks a key's chain out of certificates, which keytool stores in no fixed order.
// The rest are trusted.
func storeOf(key crypto.PrivateKey, certificates []*x509.Certificate) (store, error) {
	s := store{key: key, trusted: certificates}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return s, nil
	}
	public, _ := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	next := slices.IndexFunc(s.trusted, func(c *x509.Certificate) bool { return public != nil && public.Equal(c.PublicKey) })
	if next < 0 {
		return s, errors.New("no certificate matches the private key")
	}
	for next >= 0 {
		last := s.trusted[next]
		s.chain, s.trusted = append(s.chain, last), slices.Delete(s.trusted, next, next+1)
		if bytes.Equal(last.RawIssuer, last.RawSubject) {
			break
		}
		next = slices.IndexFunc(s.trusted, func(c *x509.Certificate) bool { return bytes.Equal(last.RawIssuer, c.RawSubject) })
	}
	return s, nil
}
