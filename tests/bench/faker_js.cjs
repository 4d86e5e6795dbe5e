// For identifiers.py: faker_js.cjs COUNT SEED prints texts from Faker.js, in each of its locales.
// A text is its locale and eight values, each with its kind and the words on either side.
const { allFakers } = require("@faker-js/faker");

const [count, seed] = process.argv.slice(2).map(Number);
const locales = Object.keys(allFakers).filter((locale) => locale !== "base");

const makers = (fake) => ({
  email: [() => fake.internet.email()],
  phone: ["human", "national", "international"].map((style) => () => fake.phone.number({ style })),
  card: [() => fake.finance.creditCardNumber()],
  iban: [false, true].map((formatted) => () => fake.finance.iban({ formatted })),
  date: [
    () => fake.date.anytime().toISOString(),
    () => fake.date.anytime().toUTCString(),
    () => fake.date.anytime().getTime(),
  ],
  amount: [
    () => fake.commerce.price(),
    () => fake.finance.amount({ max: 1e7, autoFormat: true }),
    () => fake.number.float(),
  ],
  hash: [() => fake.git.commitSha(), () => fake.git.commitSha({ length: 7 })],
  id: [
    () => fake.string.uuid(),
    () => fake.string.ulid(),
    () => fake.commerce.isbn(),
    () => fake.commerce.upc(),
    () => fake.finance.accountNumber(),
    () => fake.internet.ipv4(),
    () => fake.internet.mac(),
    () => fake.phone.imei(),
  ],
});

const texts = Array.from({ length: count }, (_, n) => {
  const locale = locales[n % locales.length];
  const fake = allFakers[locale];
  fake.seed(seed + n);
  fake.setDefaultRefDate("2026-01-01");
  const values = Array.from({ length: 8 }, () => {
    const [kind, ways] = fake.helpers.objectEntry(makers(fake));
    const value = String(fake.helpers.arrayElement(ways)());
    return [kind, fake.lorem.words(5), value, fake.lorem.words(3)];
  });
  return [locale, values];
});
console.log(JSON.stringify(texts));
