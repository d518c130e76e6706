package kafkaconfig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/transform"

	"github.com/ktier/ktier/internal/cli/secretfile"
)

// placeholder matches ${provider:key} and ${provider:path:key}, as Kafka's ConfigTransformer does.
var placeholder = regexp.MustCompile(`\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}`)

const providerPackage = "org.apache.kafka.common.config.provider."

// resolve replaces the placeholders in a value. Kafka leaves one that it cannot resolve as
// it is. Here that is an error, since it would be sent as a password or used as a prefix.
func (f file) resolve(value string) (string, error) {
	var failure error
	resolved := placeholder.ReplaceAllStringFunc(value, func(match string) string {
		parts := placeholder.FindStringSubmatch(match)
		text, err := f.provide(parts[1], parts[2], parts[3])
		failure = cmp.Or(failure, err)
		return text
	})
	if failure != nil {
		return "", fmt.Errorf("a ${provider:...} placeholder cannot be resolved: %w", failure)
	}
	return resolved, nil
}

// provide does the work of Kafka's three built-in config providers.
func (f file) provide(provider, path, key string) (string, error) {
	if !slices.Contains(splitList(f.values["config.providers"]), provider) {
		return "", errors.New("config.providers does not name its provider")
	}
	prefix := "config.providers." + strings.ToLower(provider)
	allowed := func(path string) error {
		if roots := splitList(f.values[prefix+".param.allowed.paths"]); len(roots) > 0 && !isBelowAny(path, roots) {
			return fmt.Errorf("%s is outside %s.param.allowed.paths", path, prefix)
		}
		return nil
	}
	switch f.values[prefix+".class"] {
	case providerPackage + "EnvVarConfigProvider":
		if ok, _ := regexp.MatchString("^(?:"+cmp.Or(f.values[prefix+".param.allowlist.pattern"], ".*")+")$", key); !ok {
			return "", fmt.Errorf("$%s does not match %s.param.allowlist.pattern", key, prefix)
		}
		if value, found := os.LookupEnv(key); found {
			return value, nil
		}
		return "", fmt.Errorf("$%s is not set", key)
	case providerPackage + "FileConfigProvider":
		if err := allowed(path); err != nil {
			return "", err
		}
		secrets, err := readEncodedFile(path, path, transform.Nop) // this provider reads UTF-8
		value, found := secrets.find(key)
		if err == nil && !found {
			err = fmt.Errorf("%s has no %s", path, key)
		}
		return value, err
	case providerPackage + "DirectoryConfigProvider":
		path = filepath.Join(path, key)
		if err := allowed(path); err != nil {
			return "", err
		}
		text, err := secretfile.ReadText(path)
		if err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		return string(text), nil
	}
	return "", fmt.Errorf("%s.class is not Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider", prefix)
}

func isBelowAny(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		rest, err := filepath.Rel(root, path)
		return err == nil && filepath.IsLocal(rest)
	})
}
