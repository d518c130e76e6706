#!/usr/bin/env bash
# Makes the stores in this folder with keytool and openssl, in the steps that Kafka's manual
# gives. Their keys protect nothing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
rm -f ./*.jks ./*.p12 ./*.pem
days=36500
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ca.key -out ca.pem -subj /CN=authority -days $days
sign() { openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial $RANDOM -days $days "$@"; }

openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout broker.pem -subj /CN=broker |
	sign -extfile <(echo subjectAltName=DNS:kafka.test) >broker.crt
cat broker.crt >>broker.pem

for type in jks p12; do
	store=(-storetype "${type/p12/pkcs12}" -storepass store-secret -noprompt)
	key=(-keystore client.$type "${store[@]}" -alias client -keypass "$([[ $type == jks ]] && echo key-secret || echo store-secret)")
	keytool -importcert -keystore trust.$type "${store[@]}" -alias caroot -file ca.pem
	keytool -importcert -keystore client.$type "${store[@]}" -alias caroot -file ca.pem
	keytool -genkeypair "${key[@]}" -keyalg RSA -dname CN=client -validity $days
	keytool -certreq "${key[@]}" | sign | keytool -importcert "${key[@]}"
done

# Java 8 wrote PKCS#12 with RC2 and 3DES. This store lacks the authority as a trusted entry.
keytool -J-Dkeystore.pkcs12.legacy -importkeystore -srckeystore client.p12 -srcstorepass store-secret -srcalias client \
	-destkeystore legacy.p12 -deststorepass store-secret
openssl pkcs12 -in client.p12 -passin pass:store-secret -passout pass:key-secret -out client.pem
rm ca.key broker.crt
