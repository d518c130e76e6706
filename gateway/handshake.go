package gateway

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// apiVersions keeps clients to the versions that the gateway can parse. A request that it
// does not know might carry a broker's address.
func (s *session) apiVersions(r *request, held *lease) (kmsg.Response, error) {
	resp, err := s.broker.ask(s.waiting, r, r.Request, held)
	if err != nil {
		return nil, err
	}
	versions := resp.(*kmsg.ApiVersionsResponse)
	versions.ApiKeys = slices.DeleteFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		known := kmsg.RequestForKey(k.ApiKey)
		return known == nil || k.MinVersion > known.MaxVersion()
	})
	each(versions.ApiKeys, func(k *kmsg.ApiVersionsResponseApiKey) {
		k.MaxVersion = min(k.MaxVersion, kmsg.RequestForKey(k.ApiKey).MaxVersion())
	})
	return versions, nil
}

// refuseVersion answers too new an ApiVersions as a broker does, so that the client retries.
func (s *session) refuseVersion(r *request) error {
	if _, err := s.client.in.Discard(int(r.size)); err != nil {
		return err
	}
	s.requestRead()
	return s.reply(r, &kmsg.ApiVersionsResponse{
		ErrorCode: kerr.UnsupportedVersion.Code,
		ApiKeys:   []kmsg.ApiVersionsResponseApiKey{{ApiKey: r.Key(), MaxVersion: r.MaxVersion()}},
	}, nil)
}

// tokenCounts is how many tokens a client sends to log in with each mechanism.
var tokenCounts = map[string]int{"PLAIN": 1, "OAUTHBEARER": 1, "SCRAM-SHA-256": 2, "SCRAM-SHA-512": 2}

// saslHandshake notes that after version 0 the tokens have no Kafka header, so that only
// their number shows where they end.
func (s *session) saslHandshake(r *request, held *lease) (kmsg.Response, error) {
	req := r.Request.(*kmsg.SASLHandshakeRequest)
	resp, err := s.broker.ask(s.waiting, r, req, held)
	if err != nil || req.Version > 0 || resp.(*kmsg.SASLHandshakeResponse).ErrorCode != 0 {
		return resp, err
	}
	if s.bareTokens = tokenCounts[req.Mechanism]; s.bareTokens == 0 {
		return nil, fmt.Errorf("SASL %.20q needs version 1 of the handshake", req.Mechanism)
	}
	return resp, nil
}

func (s *session) passBareToken(r *request) error {
	far := s.broker.(*realBroker) // no other accepts a handshake
	if err := copyMessage(far, s.client, r.size); err != nil {
		return err
	}
	s.requestRead()
	return far.passReply(s)
}
