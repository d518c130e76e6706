package kafkaconfig

import (
	"cmp"
	"crypto/rsa"

	"github.com/ktier/ktier/internal/cli/secretfile"
	"github.com/ktier/ktier/internal/layout"
	"github.com/ktier/ktier/remotereader/aiven"
)

const (
	pluginSetting = "remote.log.storage.manager.class.name"
	aivenPlugin   = "io.aiven.kafka.tieredstorage.RemoteStorageManager"
	localPlugin   = "org.apache.kafka.server.log.remote.storage.LocalTieredStorage"
)

// A Broker is a broker's server.properties. The zero Broker sets nothing.
type Broker struct{ file }

// ReadBroker reads a broker's properties. Errors start with label.
func ReadBroker(label, path string) (Broker, error) {
	f, err := readFile(label, path)
	return Broker{f}, err
}

// plugin looks up the settings that the broker hands to its tiered storage plugin.
func (b Broker) plugin() *lookup {
	l := b.lookup("")
	l.prefix = cmp.Or(l.get("remote.log.storage.manager.impl.prefix"), "rsm.config.")
	return l
}

// Layout returns the name of the layout that the broker's plugin writes.
func (b Broker) Layout() (string, error) {
	l := b.lookup("")
	switch l.oneOf(pluginSetting, aivenPlugin, localPlugin) {
	case localPlugin:
		return layout.KafkaLocal, nil
	case aivenPlugin:
		l = b.plugin()
		l.oneOf("segment.format", "kafka")
		return layout.Aiven, l.err
	}
	l.refuse(pluginSetting, "it is not set, so this is not the file of a broker that tiers")
	return "", l.err
}

// AddKeys reads the private keys of Aiven's plugin into keys, except those that it has.
func (b Broker) AddKeys(keys map[string]*rsa.PrivateKey) error {
	l := b.plugin()
	for _, id := range l.list("encryption.key.pairs") {
		if keys[id] != nil {
			continue
		}
		one, name := b.plugin(), "encryption.key.pairs."+id+".private.key.file"
		text, err := secretfile.ReadText(one.require(name))
		one.fail(name, err)
		key, err := aiven.ParseKey(text)
		if one.fail(name, err); one.err == nil {
			keys[id] = key
		} else if l.boolean("encryption.enabled", false) { // otherwise the plugin does not read it either
			return one.err
		}
	}
	return l.err
}
